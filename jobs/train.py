"""`sparktree train` for spark-submit: spark-submit [SPARK OPTIONS] jobs/train.py [ARGUMENTS]."""

from sparktree.cli.main import main

if __name__ == "__main__":
    main(command="train")

"""`sparktree evaluate` for spark-submit: spark-submit [SPARK OPTIONS] jobs/evaluate.py [ARGUMENTS]."""

from sparktree.cli.main import main

if __name__ == "__main__":
    main(command="evaluate")

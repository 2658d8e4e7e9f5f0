"""`sparktree rank` for spark-submit: spark-submit [SPARK OPTIONS] jobs/rank.py [ARGUMENTS]."""

from sparktree.cli.main import main

if __name__ == "__main__":
    main(command="rank")

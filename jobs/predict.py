"""`sparktree predict` for spark-submit: spark-submit [SPARK OPTIONS] jobs/predict.py [ARGUMENTS]."""

from sparktree.cli.main import main

if __name__ == "__main__":
    main(command="predict")

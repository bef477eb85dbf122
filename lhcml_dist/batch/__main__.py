"""The command that batch scripts call: ROLE SUBMISSION_DIRECTORY [NAME]."""

import signal
import sys
from pathlib import Path

from lhcml_dist.batch.submission import Submission


def main(role: str, submission_directory: str, name: str = "") -> int:
    from lhcml_dist.batch import allocation, node_main

    submission = Submission(Path(submission_directory))
    node_main.enter_job_directory(submission)
    if role == "drive":
        return node_main.run_driver(submission)
    if role == "member":
        return node_main.run_array_member(submission, name)
    if role == "node":
        allocation.join_head_node(submission)
    else:
        from lhcml_dist.batch import jobqueue

        jobqueue.run_workers(submission, name)
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)

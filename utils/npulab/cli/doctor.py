"""Say what works on this machine, what does not, and how to mend it.

It runs, profiles and inspects a small Triton kernel, and runs a small PyPTO kernel. It exits with 1 on a problem.
"""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(args: argparse.Namespace) -> int:
    from npulab.install import doctor

    problems = 0
    for finding in doctor.examine():
        print(doctor.as_text(finding), flush=True)
        problems += finding.status == "problem"
    print("\nMend the first problem, then run this again." if problems else "\nThe course is ready to run.")
    return 1 if problems else 0

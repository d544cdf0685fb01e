"""List the exercises that you have solved.

It reads your notebooks as they were last saved, and neither runs nor changes them.
"""

import argparse
import itertools
import sys
from pathlib import Path

from npulab.course import progress
from npulab.course.copy import DEFAULT_FOLDER
from npulab.errors import Explained

WORDS = {"solved": "solved", "failed": "not yet right", "todo": "to do"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        metavar="DIR",
        help=f"your copy of the course (default: {DEFAULT_FOLDER} if it is here, or else this folder)",
    )


def run(args: argparse.Namespace) -> int:
    folder = args.folder or (DEFAULT_FOLDER if DEFAULT_FOLDER.is_dir() else Path.cwd())
    found = progress.read(folder)
    if not found.notebooks:
        raise Explained(f"There are no notebooks in {folder}. Name the folder that `npulab start` made.")

    from npulab.course.exercises.catalog import all_exercises

    rows = [(each, found.statuses.get(each.id, "todo")) for each in all_exercises()]
    width = max(len(exercise.id) for exercise, _ in rows)
    for lesson, group in itertools.groupby(rows, key=lambda row: row[0].id.partition("-")[0]):
        print(f"Lesson {lesson}")
        for exercise, status in group:
            print(f"  {WORDS[status]:<13}  {exercise.id:<{width}}  {exercise.title}")
    solved = sum(status == "solved" for _, status in rows)
    print(f"\n{solved} of {len(rows)} exercises solved, in the notebooks as last saved.")
    for path, reason in found.unreadable.items():
        print(f"npulab: {path.name} is not counted: {reason}.", file=sys.stderr)
    return 1 if found.unreadable else 0

"""Makes a host's package from an installed one: the Python files are edited copies, and the rest are links."""

import compileall
import re
import warnings

_DEFINED = re.compile(r"(?:\bdef |\bclass |\bself\.|^)(_[A-Za-z]\w*)(?=\(|:| =)", re.MULTILINE)


def underscored(package):
    """The names with a leading underscore that a package defines, those of its modules too."""
    files = list(package.rglob("*.py"))
    names = {name for file in files for name in _DEFINED.findall(file.read_text())}
    return names | {file.stem for file in files if re.match(r"_[a-z]", file.stem)}


def renamed(text, names):
    """`text` with each whole word in `names` replaced by its value."""
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text) if names else text


def mirror(source, target, *, edits=(), names=None, without=()):
    """`edits` has (file, pattern, replacement), and each must apply. `names` then renames, in paths too."""
    pending = list(edits)

    def copy(folder, to):
        to.mkdir(parents=True)
        for entry in folder.iterdir():
            path, new = entry.relative_to(source).as_posix(), to / renamed(entry.name, names)
            if entry.name == "__pycache__" or path in without:
                continue
            if entry.suffix == ".py":
                text = entry.read_text()
                for edit in [edit for edit in pending if edit[0] == path]:
                    text, count = re.subn(*edit[1:], text)
                    if count:
                        pending.remove(edit)
                new.write_text(renamed(text, names))
            elif entry.is_dir() and entry.name != "lib":
                copy(entry, new)
            else:
                new.symlink_to(entry)

    copy(source, target)
    assert not pending, f"These edits do not apply to {source}: {pending}"
    with warnings.catch_warnings(action="ignore"):
        compileall.compile_dir(target, quiet=2)

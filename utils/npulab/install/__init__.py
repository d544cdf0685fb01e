"""Makes a machine ready for the course, and finds out why it is not. Importing this loads no torch."""


def announce(step: str) -> None:
    print(f"==> {step}\n", end="", flush=True)  # One write, because several threads announce.

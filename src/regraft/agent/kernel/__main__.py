"""Takes one change from its gates to its commit. The supervisor starts a kernel for each."""

from .gates import Gates
from .link import Refused, Root

SETTLE_SECONDS = 3


def main() -> None:
    root = Root()
    gates = Gates(root)

    def swap() -> None:
        root.ask("hand_over", note=gates.note)
        root.ask("settle", seconds=SETTLE_SECONDS)
        root.ask("commit")

    # The codes are stored. People see them as build, file list, boot, self-edit and rollback.
    steps = {"G0": gates.builds, "G1": gates.mapped, "G2": gates.boots, "G3": gates.edits}
    for name, step in (steps | {"A4": gates.undoes, "swap": swap}).items():
        try:
            step()
        except Refused as refused:
            root.ask("refuse", gate=name, reason=str(refused)[-3000:])
            return


if __name__ == "__main__":
    main()

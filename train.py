"""The same as `dpgen train`."""

import sys

from dpgen.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

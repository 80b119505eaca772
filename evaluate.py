"""The same as `dpgen evaluate`."""

import sys

from dpgen.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))

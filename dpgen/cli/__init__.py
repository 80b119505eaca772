"""The `dpgen` command: arguments, messages and exit status. It holds no algorithm."""

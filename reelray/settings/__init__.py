"""One validated settings class for each command. Its docstring is the command's help, and its fields are
the options of the CLI, the Python function and a `--config` file alike.
"""

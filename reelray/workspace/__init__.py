"""The workspace: its file layout, and how each file is read and replaced."""

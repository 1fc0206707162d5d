"""Starting centers."""

"""The work behind Darknet's `detector` commands, with its rules, its text and its file names."""

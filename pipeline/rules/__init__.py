"""What a rule is, and how rule files are loaded and checked."""

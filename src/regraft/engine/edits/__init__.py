"""What a target is made of: skills, parts of files, and what of them may change."""

"""The parts of Java that pipeline definitions take for granted: numbers, regexes and date patterns."""

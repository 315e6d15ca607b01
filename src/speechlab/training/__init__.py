"""The training and evaluation loops, and the base classes, callbacks and reports of all tasks."""

"""The public import path of the base classes that a task subclasses for training."""

from speechlab.training.datamodule import TaskData
from speechlab.training.module import AdamModule, TaskModule

__all__ = ["AdamModule", "TaskData", "TaskModule"]

"""Durable background and scheduled jobs for Python web apps, on SQLite or PostgreSQL."""

from sidework.app import Sidework
from sidework.tasks.current import CurrentJob, current_job
from sidework.tasks.job import Batch, Job
from sidework.tasks.task import Task
from sidework.values.errors import (
    Conflict,
    DatabaseError,
    InvalidArguments,
    InvalidValue,
    JobCancelled,
    JobFailed,
    JobNotFound,
    NotFound,
    QueueFull,
    ResultTimeout,
    ScheduleNotFound,
    SchemaTooNew,
    SideworkError,
    TooLarge,
    UnstorableValue,
)
from sidework.values.records import Event, PastAttempt, Progress, State, Status, WorkerInfo
from sidework.values.rules import Cron, Every, Once, Rule
from sidework.values.schedules import Schedule
from sidework.values.signals import Cancelled, Fail, Retry

__all__ = [
    "Batch",
    "Cancelled",
    "Conflict",
    "Cron",
    "CurrentJob",
    "DatabaseError",
    "Event",
    "Every",
    "Fail",
    "InvalidArguments",
    "InvalidValue",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobNotFound",
    "NotFound",
    "Once",
    "PastAttempt",
    "Progress",
    "QueueFull",
    "ResultTimeout",
    "Retry",
    "Rule",
    "Schedule",
    "ScheduleNotFound",
    "SchemaTooNew",
    "Sidework",
    "SideworkError",
    "State",
    "Status",
    "Task",
    "TooLarge",
    "UnstorableValue",
    "WorkerInfo",
    "current_job",
]

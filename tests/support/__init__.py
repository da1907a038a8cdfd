"""What the tests share. The fixtures are in conftest.py.

Apps under test import this package too, so it loads neither pytest nor psycopg until they are needed.
"""

from support.databases import connect, sql
from support.programs import free_port, require
from support.waiting import PATIENCE, stays, wait_for, wait_for_state

__all__ = ["PATIENCE", "connect", "free_port", "require", "sql", "stays", "wait_for", "wait_for_state"]

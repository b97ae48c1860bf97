"""The playground, and the pages of tasks and batches."""

from piecework.server.web.buying import (
    batches,
    cases,
    downloads,
    playground,
    schedules,
    task_list,
    tasks,
)

ROUTES = (
    *playground.ROUTES,
    *schedules.ROUTES,
    *task_list.ROUTES,
    *tasks.ROUTES,
    *downloads.ROUTES,
    *batches.ROUTES,
    *cases.ROUTES,
)

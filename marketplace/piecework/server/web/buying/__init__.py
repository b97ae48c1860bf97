"""The playground, and the pages of tasks."""

from piecework.server.web.buying import cases, playground, task_list, tasks

ROUTES = (*playground.ROUTES, *task_list.ROUTES, *tasks.ROUTES, *cases.ROUTES)

"""The playground, and the pages of tasks and batches."""

from piecework.server.web.buying import batches, cases, playground, task_list, tasks

ROUTES = (*playground.ROUTES, *task_list.ROUTES, *tasks.ROUTES, *batches.ROUTES, *cases.ROUTES)

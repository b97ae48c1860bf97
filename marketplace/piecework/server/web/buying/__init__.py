"""The playground, and the pages of tasks."""

from piecework.server.web.buying import cases, playground, tasks

ROUTES = (*playground.ROUTES, *tasks.ROUTES, *cases.ROUTES)

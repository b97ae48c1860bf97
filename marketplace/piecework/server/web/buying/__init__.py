"""The playground, and the pages of tasks."""

from piecework.server.web.buying import playground, task_actions, task_pages

ROUTES = (*playground.ROUTES, *task_pages.ROUTES, *task_actions.ROUTES)

"""The agents that `piecework init` writes."""

from typing import NamedTuple


class Starter(NamedTuple):
    #: The listing's name, unless the seller gives one.
    name: str
    #: These two have `{name}` for the listing's name.
    capability: str
    source: str
    input: str = 'message="How many words are in this question?"'
    #: What to do before it can run.
    needs: str = ""


_MAIN = """

if __name__ == "__main__":
    agent.run()
"""

PLAIN = Starter(
    "word-counter",
    "text.count_words",
    '''\
from piecework import Agent

agent = Agent("{name}", version="1.0.0", title="{title}", description="Counts words.")


@agent.capability("text.count_words", outputs=["word_count"], price="0.001")
async def count(text: str) -> dict[str, int]:
    """Counts the words in a text."""
    return {{"word_count": len(text.split())}}
'''
    + _MAIN,
    'text="one two three"',
)

_ASSISTANT = '''\
{imports}

from piecework import Agent


{decorator}def count_words(text: str) -> int:
    """Counts the words in a text."""
    return len(text.split())


{assistant}

agent = Agent("{{name}}", description="Answers questions, and counts words.")
tokens = {{{{"price": "0.002", "per": 1000, "cap": 20000}}}}
price = {{{{"base": "0.002", "meters": {{{{"tokens": tokens}}}}}}}}
agent.offer("{{name}}.chat", assistant, price=price{terms})
'''


def _assistant(
    packages: str, imports: str, assistant: str, decorator: str = "", terms: str = ""
) -> Starter:
    source = _ASSISTANT.format(
        imports=imports, decorator=decorator, assistant=assistant, terms=terms
    )
    needs = f"pip install {packages}\n  export OPENAI_API_KEY=..."
    return Starter("assistant", "{name}.chat", source + _MAIN, needs=needs)


_CREW = """\
helper = crewai.Agent(
    role="Assistant", goal="Help.", backstory="Be brief.", llm="gpt-4.1-mini", tools=[count_words]
)
task = crewai.Task(description="Answer: {{message}}", expected_output="An answer.", agent=helper)
assistant = crewai.Crew(agents=[helper], tasks=[task])"""

_SERVER = '''\
from fastmcp import FastMCP
from pydantic import BaseModel

from piecework import Agent

server = FastMCP("Words")


class Count(BaseModel):
    word_count: int


@server.tool(annotations={{"readOnlyHint": True}})
def count_words(text: str) -> Count:
    """Counts the words in a text."""
    return Count(word_count=len(text.split()))


agent = Agent("{name}", description="Counts words.")
agent.offer("text", server, price="0.001")
'''

FRAMEWORKS = {
    "openai-agents": _assistant(
        "openai-agents",
        "import agents",
        "assistant = agents.Agent(\n"
        '    "Assistant", instructions="Be brief.", model="gpt-4.1-mini", tools=[count_words]\n)',
        decorator="@agents.function_tool\n",
    ),
    "pydantic-ai": _assistant(
        "'pydantic-ai-slim[openai]'",
        "import pydantic_ai",
        'assistant = pydantic_ai.Agent("openai:gpt-4.1-mini", instructions="Be brief.", '
        "tools=[count_words])",
    ),
    "langgraph": _assistant(
        "langchain langchain-openai",
        "from langchain.agents import create_agent",
        'assistant = create_agent("openai:gpt-4.1-mini", [count_words], system_prompt="Be brief.")',
    ),
    "crewai": _assistant(
        "crewai",
        "import crewai\nfrom crewai.tools import tool",
        _CREW,
        decorator="@tool\n",
        terms=', outputs=["reply"]',
    ),
    "fastmcp": PLAIN._replace(source=_SERVER + _MAIN, needs="pip install fastmcp"),
}

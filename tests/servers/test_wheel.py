"""The wheel, as someone has it who installs Piecework with no extras and no checkout."""

import ast
import subprocess
import sys
import sysconfig
import tarfile
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.harness.servers import clean_environment

ROOT = Path(__file__).parents[2]
FOLDERS = ("adapters", "marketplace", "metering", "routing", "schemas")
#: A framework's adapter is loaded only for a seller who has built an agent with that framework.
BROUGHT_BY_THE_SELLER = {
    "piecework/sdk/frameworks/tools.py": {"agents", "langchain_core", "pydantic_ai"},
    "piecework/sdk/frameworks/crewai.py": {"crewai"},
    "piecework/sdk/frameworks/fastmcp.py": {"fastmcp"},
    "piecework/sdk/frameworks/langgraph.py": {"langchain_core", "langgraph"},
    "piecework/sdk/frameworks/openai_agents.py": {"agents"},
    "piecework/sdk/frameworks/pydantic_ai.py": {"pydantic_ai"},
}
PRINT_MANUAL = """from piecework.server.web.manual.pages import pages, source
print(*map(source, pages().values()), sep="\\n")"""


def run(*command, cwd):
    environment = {k: v for k, v in clean_environment().items() if k != "PYTHONPATH"}
    ran = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def build(target, source, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder, cwd=source)
    return next(folder.iterdir())


def wheel_from_sdist(folder):
    with tarfile.open(build("sdist", ROOT, folder / "sdist")) as sdist:
        for member in sdist:
            path = folder / "source" / member.name.partition("/")[2]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(sdist.extractfile(member).read())
    return build("wheel", folder / "source", folder / "wheel")


def requirements(distribution, extras=()):
    for each in map(Requirement, distribution.requires or ()):
        if not each.marker or any(each.marker.evaluate({"extra": x}) for x in ("", *extras)):
            yield canonicalize_name(each.name), frozenset(each.extras)


def libraries_of(distribution):
    """All that an installer would bring with it."""
    found, waiting = set(), set(requirements(distribution))
    while waiting:
        name, extras = waiting.pop()
        found.add((name, extras))
        waiting |= set(requirements(metadata.distribution(name), extras)) - found
    return [metadata.distribution(name) for name, _ in found]


def lend(libraries, site):
    """Links to the tests' own copies, which are compiled already."""
    entries = {each.locate_file(file.parts[0]) for each in libraries for file in each.files}
    for entry in entries:
        if entry.name not in ("..", "__pycache__"):
            (site / entry.name).symlink_to(entry)


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def install(wheel, prefix):
    """Into a new virtual environment, with what it requires and nothing else."""
    venv.create(prefix, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--isolated", "--python", prefix / "bin" / "python")
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, cwd=prefix)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    [installed] = metadata.distributions(path=[str(site)])
    lend(libraries_of(installed), site)
    return installed


def missing_files(installed):
    tracked = run("git", "ls-files", "-z", *FOLDERS, cwd=ROOT).split("\0")[:-1]
    packed = {str(path) for file in installed.files for path in (file, *file.parents)}
    return {path.partition("/")[2] for path in tracked} - packed


def undeclared_imports(installed):
    extras = set(installed.metadata.get_all("Provides-Extra")) - {"dev"}
    declared = {name for name, _ in requirements(installed, extras)}
    provided = {
        file.parts[0].partition(".")[0]
        for library in [installed, *map(metadata.distribution, declared)]
        for file in library.files
    }
    imported = {
        name
        for file in installed.files
        if file.suffix == ".py"
        for name in imported_by(file.locate())
        if name not in BROUGHT_BY_THE_SELLER.get(str(file), ())
    }
    return imported - provided - sys.stdlib_module_names


def test_the_wheel_is_whole_and_its_demo_runs_beside_a_users_own_modules(tmp_path):
    installed = install(wheel_from_sdist(tmp_path), tmp_path / "venv")
    assert missing_files(installed) == set()
    assert undeclared_imports(installed) == set()

    (project := tmp_path / "project").mkdir()
    for name in FOLDERS:
        (project / f"{name}.py").write_text("raise SystemExit('This module is not ours.')")
    piecework = tmp_path / "venv" / "bin" / "piecework"
    assert run(piecework, "--version", cwd=project).split()[-1] == installed.version
    manual = run(tmp_path / "venv" / "bin" / "python", "-c", PRINT_MANUAL, cwd=project)
    assert "\n# Security\n" in manual
    assert "def call(" in manual
    printed = run(piecework, "demo", cwd=project)
    assert "Receipt for task_" in printed
    assert printed.rstrip().endswith("The books balance.")

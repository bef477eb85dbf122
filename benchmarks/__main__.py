"""`python -m benchmarks [FILTER...]` runs each benchmark whose name contains one of the filters, in a new process."""

import ast
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent


def find_benchmarks():
    """Yield the module name and syntax node of each bench_ function, without importing its module."""
    for path in sorted(BENCHMARK_DIRECTORY.glob("[a-z]*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("bench_"):
                yield path.stem, node


def run_benchmark(module_name, function_name):
    """Run one benchmark in a temporary directory, and return its exit status."""
    code = f"import sys; sys.path.append({str(BENCHMARK_DIRECTORY.parent)!r})"
    code += f"; import benchmarks.{module_name} as module; module.{function_name}()"
    with tempfile.TemporaryDirectory() as working_directory:
        return subprocess.run([sys.executable, "-c", code], cwd=working_directory, check=False).returncode


def main(filters):
    exit_statuses = []
    for module_name, node in find_benchmarks():
        name = f"{module_name}.{node.name.removeprefix('bench_')}"
        if not filters or any(re.search(f"(?<![a-z]){re.escape(name_filter)}", name) for name_filter in filters):
            print(f"\n{name}: {ast.get_docstring(node)}", flush=True)
            exit_statuses.append(run_benchmark(module_name, node.name))
    return int(any(exit_statuses))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Two contracts for import-linter, which pyproject.toml names."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output
from importlinter.contracts.layers import LayersContract

_SOURCE = Path(__file__).parents[1] / "components"
_NAMED = re.compile(r"trimtab(\.\w+){2,}")


class LayersWithNames(LayersContract):
    """Layers in which a module that is named in a string, to be run or imported later, counts as imported."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        for file in (_SOURCE / "trimtab").rglob("*.py"):
            importer = ".".join(file.relative_to(_SOURCE).with_suffix("").parts).removesuffix(".__init__")
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Constant) and node.value in graph.modules and _NAMED.fullmatch(node.value):
                    graph.add_import(
                        importer=importer, imported=node.value, line_number=node.lineno, line_contents=node.value
                    )
        return super().check(graph, verbose)


class NoCircle(Contract):
    """No module leads back to itself, also not through imports for types or inside functions."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        # The top package imports its public functions only on first use.
        imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules - {"trimtab"}}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(reversed(check.metadata["circle"])))

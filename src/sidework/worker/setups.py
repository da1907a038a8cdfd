"""Loading the application in a child process, by the steps in `jobs.setups`."""

import ast
import importlib


def run_setup(setup: str) -> None:
    """Run "module", "module:function", or "module:function(arguments)" where the arguments are literals."""
    name, _, call = setup.partition(":")
    module = importlib.import_module(name)
    if call:
        function, _, arguments = call.partition("(")
        parsed = ast.parse(f"call({arguments or ')'}", mode="eval").body
        assert isinstance(parsed, ast.Call)
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in parsed.keywords}
        getattr(module, function)(*map(ast.literal_eval, parsed.args), **keywords)

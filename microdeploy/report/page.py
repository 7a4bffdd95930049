"""A report as one HTML file that needs nothing else."""

from microdeploy.report import charts, sections
from microdeploy.report.document import Document
from microdeploy.report.tables import Block
from microdeploy.resources import render


def report_page(document: Document, clock: float | None, comparison: list[Block]) -> str:
    functions = document.functions
    nodes, edges = charts.graph(document)
    flash = {item.name: [item.constants_bytes, item.code_bytes or 0] for item in functions}
    predicted = {item.name: item.estimated_cycles for item in functions}
    times = document.measured_counts or predicted
    return render(
        "report/report.html.j2",
        document=document,
        sections=sections,
        clock=clock,
        comparison=comparison,
        pools=[(pool, charts.pool_boxes(document, pool)) for pool in document.memory.pools],
        details_of=charts.function_details,
        nodes=nodes,
        edges=edges,
        flash_bars=charts.bars(document, flash),
        time_bars=charts.bars(document, {name: [count] for name, count in times.items()}),
    )

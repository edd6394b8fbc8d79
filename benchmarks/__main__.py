"""`make bench`."""

import os
import re
import resource
import tempfile
from pathlib import Path

import click

from benchmarks import overhead, real_model, report

PARTS = {
    part.__name__: part
    for part in (real_model.throughput, overhead.per_request, real_model.swaps, overhead.footprint, overhead.scaling)
}
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", default=5, show_default=True, type=click.IntRange(1))
def main(parts: tuple[str, ...], repeats: int) -> None:
    """Compare the gateway with its peers. A run of all PARTS rewrites the table and chart in docs/."""
    os.environ |= {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if most_files < 0 else min(most_files, 8192), most_files))
    rows = []
    for name in parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for row in PARTS[name](Path(folder), repeats):
                click.echo(report.table_row(row))
                rows.append(row)
    if not parts:
        results = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(results.sub(lambda _: report.table(rows) + "\n", PAGE.read_text()))
        PAGE.with_suffix(".svg").write_text(report.chart(rows))


main()

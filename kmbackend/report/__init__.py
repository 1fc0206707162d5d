"""What a user hands over: the scores, each row's cluster, a figure, a page and the model."""

from kmbackend.report.findings import Findings
from kmbackend.report.folder import write_results
from kmbackend.report.settling import settle

__all__ = ["Findings", "settle", "write_results"]

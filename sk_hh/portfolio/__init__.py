"""Run your own solvers on instances, learn which suits which, and solve new instances with them."""

lazy from hh_core.labelling.tables import Labels
lazy from sk_hh.portfolio.portfolio import Portfolio
lazy from sk_hh.portfolio.solvers import Command, Metered
lazy from sk_hh.portfolio.solving import Outcome

__all__ = ["Command", "Labels", "Metered", "Outcome", "Portfolio"]

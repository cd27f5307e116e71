"""What a suite is made of."""

from digline.run.case import Calibration, Case
from digline.run.response import Response
from digline.run.suite import Suite

__all__ = ["Calibration", "Case", "Response", "Suite"]

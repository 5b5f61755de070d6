def compute_relative_error(estimate, expected):
    """Return the relative error in the Frobenius norm."""
    return ((estimate.double() - expected).norm() / expected.double().norm()).item()

def best_run(numbers):
    """The largest sum of consecutive numbers, or 0."""
    best = 0
    current = 0
    for number in numbers:
        current = current + number
        best = max(best, current)
    return best

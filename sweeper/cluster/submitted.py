from sweeper import standing


def status(out, address):
    return standing.status(out)

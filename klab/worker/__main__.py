from klab.worker.server import serve

serve()

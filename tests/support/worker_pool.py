"""Beam's pool of Python workers, for several TaskManagers on one machine.

Each TaskManager numbers its workers from 1. Beam's own pool goes by those numbers, so one
TaskManager's request to stop a worker would end another's.
"""

import contextlib
import signal
import sys
import threading

from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

_starting = threading.Lock()


class SharedPool(BeamFnExternalWorkerPoolServicer):
    def StartWorker(self, request, context):
        with _starting:
            answer, workers = super().StartWorker(request, context), self._worker_processes
            if not answer.error:
                workers[f"{context.peer()} {request.worker_id}"] = workers.pop(request.worker_id)
        return answer

    def StopWorker(self, request, context):
        request.worker_id = f"{context.peer()} {request.worker_id}"
        return super().StopWorker(request, context)


if __name__ == "__main__":
    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _, server = SharedPool.start(use_process=True, port=int(sys.argv[1]))
    with contextlib.suppress(KeyboardInterrupt):
        server.wait_for_termination()
    server.stop(0)

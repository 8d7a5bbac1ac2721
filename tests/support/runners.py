"""Starts and stops the real runners: Prism, and a Flink cluster of separate processes.

Their job servers and worker ports listen on every interface, with no authentication, so run them
only while they are needed. Like `servers.py`, this needs only the standard library.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.servers import HOST, STATE, Server, answers, free_port

PRISM = STATE / "prism" / "prism"
FLINK_JARS = STATE / "flink" / "gradle" / "wrapper"
"""The job server uploads its class path with every job, but for what is in a folder of this name.

The cluster has the same jars, and the upload would take 20 s.
"""
JOB_SERVER_JAR = STATE / "flink" / "job-server.jar"
"""A jar that only names the others, for `FlinkRunner`, which would otherwise download one."""
JOB_SERVER_CLASS = "org.apache.beam.runners.flink.FlinkJobServerDriver"
OPENED_PACKAGES = [f"java.base/{p}" for p in ("java.lang", "java.util", "java.nio", "sun.nio.ch")]

_TASK_MANAGER_MEMORY = {
    "task.heap.size": "512m",
    "task.off-heap.size": "64m",
    "framework.heap.size": "128m",
    "framework.off-heap.size": "128m",
    "managed.size": "128m",
    "network.min": "64m",
    "network.max": "64m",
    "jvm-metaspace.size": "256m",
    "jvm-overhead.min": "192m",
    "jvm-overhead.max": "192m",
}


def is_installed(name):
    return (STATE / name / "installed.txt").exists()


class Prism(Server):
    """Its workers are threads of the process that submits."""

    stop_signal = signal.SIGKILL

    @property
    def url(self):
        return f"{HOST}:{self.port}"

    @property
    def args(self):
        return [
            "--runner=PortableRunner",
            f"--job_endpoint={self.url}",
            "--environment_type=LOOPBACK",
        ]

    def command(self):
        return [PRISM, "--job_port", self.port, "--serve_http=false"]


class _Java(Server):
    stop_signal = signal.SIGKILL

    def java(self, *args):
        # Four JVMs share a small machine, so none runs the optimising compiler.
        frugal = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        opened = [f"--add-opens={package}=ALL-UNNAMED" for package in OPENED_PACKAGES]
        own = [f"-Djava.io.tmpdir={self.folder}", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
        return ["java", *frugal, *opened, *own, "-cp", FLINK_JARS / "*", *args]


class JobManager(_Java):
    def __init__(self):
        super().__init__()
        settings = {
            "jobmanager.rpc.address": HOST,
            "jobmanager.rpc.port": free_port(),
            "jobmanager.bind-host": HOST,
            "rest.address": HOST,
            "rest.bind-address": HOST,
            "rest.port": self.port,
            "web.refresh-interval": 1000,
            "taskmanager.host": HOST,
            "taskmanager.bind-host": HOST,
            "taskmanager.cpu.cores": 1,
            "taskmanager.numberOfTaskSlots": 2,
            "taskmanager.load-balance.mode": "SLOTS",
            **{f"taskmanager.memory.{name}": size for name, size in _TASK_MANAGER_MEMORY.items()},
            "heartbeat.interval": 2000,
            "state.checkpoints.dir": (self.folder / "checkpoints").as_uri(),
            "state.savepoints.dir": (self.folder / "savepoints").as_uri(),
        }
        lines = [f"{name}: {value}\n" for name, value in settings.items()]
        (self.folder / "flink-conf.yaml").write_text("".join(lines))

    def command(self):
        main = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
        return self.java(main, "--configDir", self.folder)

    def is_ready(self):
        return answers(f"{self.url}/overview")

    def ask(self, path, method="GET", body=None):
        """Call Flink's REST API."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/{path}", data, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=120) as answer:
            return json.load(answer)


class TaskManager(_Java):
    def __init__(self, job_manager):
        super().__init__()
        self._job_manager, self.name = job_manager, None

    def command(self):
        self.name = f"task-manager-{time.time_ns()}"
        main = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
        named = f"-Dtaskmanager.resource-id={self.name}"
        return self.java(main, "--configDir", self._job_manager.folder, named)

    def is_ready(self):
        with contextlib.suppress(OSError):
            known = self._job_manager.ask("taskmanagers")["taskmanagers"]
            return any(each["id"] == self.name for each in known)
        return False


class JobServer(_Java):
    def __init__(self, job_manager):
        super().__init__()
        self._master = f"{HOST}:{job_manager.port}"

    def command(self):
        ports = ["--job-port", self.port, "--artifact-port", 0, "--expansion-port", -1]
        places = ["--job-host", HOST, "--artifacts-dir", self.folder / "artifacts"]
        return self.java(JOB_SERVER_CLASS, *ports, *places, "--flink-master", self._master)


class WorkerPool(Server):
    """Starts a Python worker for each job on each TaskManager."""

    stop_signal = signal.SIGINT  # On this one it ends its workers too.

    def __init__(self, python, environment):
        super().__init__()
        self._python, self._environment = Path(python), environment

    def command(self):
        return [self._python, "-P", Path(__file__).with_name("worker_pool.py"), self.port]

    def process_options(self):
        path = os.pathsep.join([str(self._python.parent), os.environ["PATH"]])
        offline = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
        return {"env": {**os.environ, **offline, **self._environment, "PATH": path}}


class Flink:
    """A JobManager, two TaskManagers of two slots, Beam's job server and a pool of workers."""

    def __init__(self, python=sys.executable, environment=None):
        self.job_manager = JobManager()
        self.task_managers = [TaskManager(self.job_manager) for _ in range(2)]
        self.job_server = JobServer(self.job_manager)
        self.worker_pool = WorkerPool(python, environment or {})
        self.servers = [self.worker_pool, self.job_server, *self.task_managers, self.job_manager]
        self.ask = self.job_manager.ask

    @property
    def workers(self):
        pool = f"--environment_config=localhost:{self.worker_pool.port}"
        return ["--environment_type=EXTERNAL", pool]

    @property
    def job_endpoint(self):
        return ["--runner=PortableRunner", f"--job_endpoint={HOST}:{self.job_server.port}"]

    @property
    def master(self):
        return f"--flink_master={HOST}:{self.job_manager.port}"

    @property
    def args(self):
        return [*self.job_endpoint, self.master, *self.workers]

    def jobs(self):
        """Return the state of each job, by id."""
        return {job["jid"]: job["state"] for job in self.ask("jobs/overview")["jobs"]}

    def cancel(self, job_id):
        self.ask(f"jobs/{job_id}?mode=cancel", "PATCH")

    def start(self, *, detach=False):
        try:
            with ThreadPoolExecutor(len(self.servers)) as pool:
                list(pool.map(lambda server: server.start(detach=detach), self.servers))
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        for server in self.servers:
            server.stop()
            shutil.rmtree(server.folder, ignore_errors=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

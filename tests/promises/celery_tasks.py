"""A Celery application, for both the client and the worker."""

from celery import Celery

app = Celery("tasks", backend="rpc://", set_as_current=False)
app.conf.update(worker_enable_remote_control=False)


@app.task(name="echo", bind=True)
def echo(task, value):
    return {"value": value, "hops": task.request.get("shed_hops")}


@app.task(name="fail")
def fail(why):
    raise ValueError(why)


@app.task(name="second_try", bind=True)
def second_try(task):
    if not task.request.retries:
        raise task.retry(countdown=0)
    return task.request.retries

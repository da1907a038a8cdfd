from benchmarks import sites
from examples.flask_shop.shop import create_app, jobs

nothing, spin = jobs.task(sites.nothing, name="nothing"), jobs.task(sites.spin, name="spin")
app = create_app()


@app.get("/enqueue")
def enqueue():
    return nothing.enqueue(0).id

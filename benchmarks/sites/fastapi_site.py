from benchmarks import sites
from examples.fastapi_shop.shop import app, jobs

nothing, spin = jobs.task(sites.nothing, name="nothing"), jobs.task(sites.spin, name="spin")


@app.get("/enqueue")
async def enqueue():
    return (await nothing.aenqueue(0)).id

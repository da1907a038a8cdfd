"""A shop that works out quotes in the background. In this folder: uvicorn shop:app"""

import asyncio
import os
from hmac import compare_digest

from fastapi import FastAPI, HTTPException, Request
from fastapi.security import HTTPBasic
from pydantic import BaseModel

from sidework import JobNotFound, Sidework, current_job
from sidework.fastapi import init_app

app, jobs = FastAPI(), Sidework()
supplier = asyncio.Semaphore(2)  # stands for a pool or a client; made on import, so `sidework worker` has it too


class Basket(BaseModel):
    items: list[str]


@jobs.task(retries=3)
async def work_out_quote(basket: Basket) -> int:
    cents = 0
    for item in current_job().track(basket.items):
        async with supplier:
            cents += await asyncio.sleep(0.1, result=100 * len(item))
    return cents


@app.post("/quotes", status_code=202)
async def ask_for_quote(basket: Basket):
    job = await work_out_quote.aenqueue(basket)
    return {"id": job.id}


@app.get("/quotes/{quote_id}")
async def show_quote(quote_id: str):
    try:
        job = await jobs.ajob(quote_id)
    except JobNotFound:
        raise HTTPException(404) from None
    status = await job.astatus()
    return {"state": status.state, "cents": await job.aresult() if status.state == "succeeded" else None}


@app.get("/")
async def home():
    return 'POST {"items": ["tea"]} to /quotes, then see /quotes/{id}.'


async def is_admin(request: Request) -> bool:
    password, login = os.environ.get("SHOP_PASSWORD"), await HTTPBasic()(request)
    return bool(password) and compare_digest(login.password.encode(), password.encode())


init_app(app, jobs, authorize=is_admin)

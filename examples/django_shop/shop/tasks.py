from django.db.models import Sum

from shop.models import Order
from sidework import Every, current_job
from sidework.django import jobs


@jobs.task(retries=3)
def pack(order_id: int) -> None:
    order, job = Order.objects.get(id=order_id), current_job()
    for _ in job.track(range(order.quantity), message=f"Packing {order.item}"):
        job.sleep(0.2)
    Order.objects.filter(id=order_id).update(packed=True)


@jobs.schedule(Every("10s", delay="1s"))
def count_sold() -> int:
    return Order.objects.aggregate(sold=Sum("quantity", default=0))["sold"]

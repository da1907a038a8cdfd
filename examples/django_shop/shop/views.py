from django.db import transaction
from django.forms import modelform_factory
from django.shortcuts import redirect, render

from shop.models import Order
from shop.tasks import count_sold, pack

OrderForm = modelform_factory(Order, fields=["item", "quantity"])


def orders(request):
    form = OrderForm(request.POST or None)
    if form.is_valid():
        with transaction.atomic():  # the order and its job are stored together, or not at all
            order = form.save()
            order.job_token = pack.enqueue(order.id).token
            order.save()
        return redirect("orders")
    count = count_sold.latest()
    context = {"form": form, "orders": Order.objects.order_by("-id")[:10], "sold": count.result() if count else 0}
    return render(request, "shop/orders.html", context)

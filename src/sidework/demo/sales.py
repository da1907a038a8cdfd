"""The shop's made-up orders, and their sums. Nothing here knows about jobs."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

PRICES = {  # in cents
    "Earl Grey": 850,
    "Sencha": 1200,
    "Masala chai": 950,
    "Rooibos": 700,
    "Jasmine pearls": 1800,
    "Cast-iron teapot": 4900,
}
_POPULARITY = (30, 22, 20, 14, 10, 4)
_SEASON = (11, 10, 8, 7, 6, 5, 4, 5, 7, 10, 12, 15)  # each month's percentage of the year's orders


class Order(NamedTuple):
    product: str
    quantity: int


@dataclass
class Sales:
    orders: int
    revenue: dict[str, int]  # in cents, by product

    @property
    def total(self) -> int:
        return sum(self.revenue.values())


def orders_in(month: int, orders_a_year: int) -> int:
    return orders_a_year * _SEASON[month - 1] // 100


def generate_orders(month: int, count: int) -> Iterator[Order]:
    """The same orders every time."""
    chance, products = random.Random(month), list(PRICES)
    for _ in range(count):
        yield Order(chance.choices(products, _POPULARITY)[0], chance.randint(1, 3))


def add_up(orders: Iterable[Order]) -> Sales:
    revenue: Counter[str] = Counter()
    count = 0
    for order in orders:
        revenue[order.product] += PRICES[order.product] * order.quantity
        count += 1
    return Sales(count, dict(revenue))


def combine(parts: list[Sales]) -> Sales:
    """With the product that earned most first."""
    revenue = sum((Counter(part.revenue) for part in parts), Counter[str]())
    return Sales(sum(part.orders for part in parts), dict(revenue.most_common()))

"""A shop that totals its orders in the background. In this folder: flask --app shop run"""

import os
from hmac import compare_digest

from flask import Blueprint, Flask, abort, current_app, request
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import func
from sqlalchemy.orm import Mapped, mapped_column

from sidework import Every, Sidework
from sidework.flask import init_app

db = SQLAlchemy()
jobs = Sidework()
shop = Blueprint("shop", __name__)


class Order(db.Model):
    id: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int]
    invoice: Mapped[str | None]


@jobs.task(retries=3)
def write_invoice(order_id: int) -> None:
    order = db.session.get_one(Order, order_id)
    order.invoice = f"Order {order.id}: {order.cents / 100:.2f} {current_app.config['CURRENCY']}"
    db.session.commit()


@jobs.schedule(Every("1m", delay="1s"))
def count_takings() -> int:
    return db.session.scalar(db.select(func.sum(Order.cents))) or 0


@shop.post("/orders")
def place_order():
    order = Order(cents=request.form.get("cents", type=int) or abort(400))
    db.session.add(order)
    db.session.flush()
    write_invoice.using(connection=db.session).enqueue(order.id)  # stored with the order, or not at all
    db.session.commit()
    return {"id": order.id}, 201


@shop.get("/orders/<int:order_id>")
def show_order(order_id):
    return {"invoice": db.get_or_404(Order, order_id).invoice}


@shop.get("/takings")
def show_takings():
    latest = count_takings.latest()
    return {"cents": latest and latest.result()}


@shop.get("/")
def home():
    return "POST cents=1250 to /orders, then see /orders/1 and /takings.\n"


def is_admin(request):
    password, login = os.environ.get("SHOP_PASSWORD"), request.authorization
    if password and login and compare_digest((login.password or "").encode(), password.encode()):
        return True
    return abort(current_app.response_class("Sign in.", 401, {"WWW-Authenticate": 'Basic realm="shop"'}))


def create_app():
    app = Flask(__name__)
    url = os.environ.get("SHOP_DATABASE", "sqlite:///shop.db")
    app.config.update(SQLALCHEMY_DATABASE_URI=url, CURRENCY="EUR")
    db.init_app(app)
    with app.app_context():
        db.create_all()
        db.engine.dispose()  # a server may fork after this
    app.register_blueprint(shop)
    jobs.configure(url=url)  # the jobs share the app's database
    init_app(app, jobs, authorize=is_admin)
    return app

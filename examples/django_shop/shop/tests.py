from django.test import TestCase

from shop.models import Order
from shop.tasks import pack
from sidework.django import jobs
from sidework.testing import Sandbox


class Ordering(TestCase):
    def test_an_order_gets_packed(self):
        with Sandbox(jobs) as sandbox:
            self.client.post("/", {"item": "tea", "quantity": 50})
            self.assertFalse(Order.objects.get().packed)
            sandbox.run()
        self.assertTrue(Order.objects.get().packed)

    def test_an_invalid_order_gets_no_job(self):
        self.client.post("/", {"item": "tea", "quantity": -1})
        self.assertEqual(jobs.find(task=pack), [])

"""A project's own tests, for `manage.py test` and pytest-django."""

from contextlib import suppress

from django.db import connection, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from shop.models import Order
from shop.tasks import apart, aread, read
from sidework.django import jobs
from sidework.testing import Sandbox


class WithoutDatabase(SimpleTestCase):
    def test_enqueue(self):
        job = read.enqueue(1)
        self.assertEqual(job.status().state, "ready")
        job.delete()


class InTransaction(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.shared_id = read.enqueue(0).id

    def own_jobs(self):
        *own, shared = jobs.find()
        self.assertEqual(shared.id, self.shared_id)
        return own

    def test_jobs_of_a_view_are_seen_and_do_not_run(self):
        token = self.client.post("/order/tea").content.decode()
        self.assertEqual([job.token for job in self.own_jobs()], [token])
        self.assertFalse(jobs.is_running)

    def test_a_rollback_takes_its_jobs_along(self):
        kept = read.using(unique="key").enqueue(1)
        with suppress(ZeroDivisionError), transaction.atomic():
            read.enqueue_many([(2,), (3,)])
            read.using(unique="key").enqueue(4)
            raise ZeroDivisionError
        self.assertEqual(self.own_jobs(), [kept])

    async def test_async(self):
        job = await read.aenqueue(1)
        self.assertEqual(self.own_jobs(), [job])


class InSandbox(TestCase):
    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(jobs))
        order = Order.objects.create(item="tea")
        with transaction.atomic():
            read.enqueue(order.id)
            aread.enqueue(order.id)

    def test_jobs_see_the_rows_of_the_test(self):
        self.assertEqual([job.result() for job in self.sandbox.run()], ["tea", "tea"])
        self.assertEqual(Order.objects.count(), 1)

    async def test_also_from_an_async_test(self):
        self.assertEqual([job.result() for job in await self.sandbox.arun()], ["tea", "tea"])


class Committing(TransactionTestCase):
    def test_a_worker_sees_the_test_database(self):
        with jobs.running():
            with transaction.atomic():
                order = Order.objects.create(item="tea")
                started = [read.enqueue(order.id), aread.enqueue(order.id)]
            self.assertEqual([job.result(30) for job in started], ["tea", "tea"])
        self.assertEqual(len(jobs.find()), 2)

    def test_an_isolated_job_does_too(self):
        if connection.vendor == "sqlite":
            self.skipTest("no other process can see a database in memory")
        with jobs.running():
            self.assertEqual(apart.enqueue().result(30)[1], connection.settings_dict["NAME"])
        self.assertEqual(len(jobs.find()), 1)

    def test_unique(self):
        with transaction.atomic():
            kept = read.using(unique="kept").enqueue(1)
        with suppress(ZeroDivisionError), transaction.atomic():
            read.using(unique="dropped").enqueue(1)
            raise ZeroDivisionError
        self.assertEqual(jobs.find(), [kept])

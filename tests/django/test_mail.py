import django
import pytest

SENDING = """
    from django.core import mail
    from django.db import transaction
    from django.utils.translation import gettext_lazy

    with transaction.atomic():
        mail.send_mail("Rolled back", "", None, ["ann@example.com"])
        transaction.set_rollback(True)
    with transaction.atomic():
        to = ['"Doe, José" <ann@example.com>']
        assert mail.send_mail(gettext_lazy("Grüße"), "é\\n", None, to, html_message="<p>é\\n") == 1
    message = mail.EmailMessage(
        "Invoice", "x" * 2000, "bounces@example.com", ["ann@example.com"], bcc=["hidden@example.com"],
        headers={"From": "Billing <billing@example.com>", "To": "everyone@example.com"},
    )
    message.attach("März.pdf", b"\\0\\xff", "application/pdf")
    message.send()
    mail.send_mail("Later", "", None, ["ann@example.com"], connection=mail.get_connection(delay="1h"))
    assert mail.send_mail("Nobody", "", None, []) == mail.send_mail("Bad", "", None, ["ann"], fail_silently=True) == 0
    assert (jobs.counts()["ready"], jobs.counts()["scheduled"]) == (2, 1)
"""


def test_the_backend_queues_what_django_sends_with_its_transaction(make_site, mail_server):
    site = make_site(
        EMAIL_BACKEND="sidework.django.mail.EmailBackend",
        SIDEWORK={"SMTP": mail_server.url(), "MAIL_FROM": "Shop <shop@example.com>"},
    )
    site.script(SENDING)
    assert not mail_server.received
    site.manage("sidework", "worker", "--burst", "--threads", "1")

    greeting, invoice = mail_server.received
    assert (greeting.sender, greeting.message["From"]) == ("shop@example.com", "Shop <shop@example.com>")
    assert (greeting.message["Subject"], greeting.text) == ("Grüße", "é\n")
    assert greeting.message["To"].addresses[0].display_name == "Doe, José"
    assert greeting.message.get_body().get_content() == "<p>é\r\n"
    assert (invoice.sender, invoice.recipients) == ("bounces@example.com", ["ann@example.com", "hidden@example.com"])
    assert (invoice.message["To"], invoice.text.strip(), b"hidden" in invoice.raw) == (
        "everyone@example.com",
        "x" * 2000,
        False,
    )
    assert [(a.get_filename(), a.get_content()) for a in invoice.message.iter_attachments()] == [
        ("März.pdf", b"\0\xff")
    ]


@pytest.mark.only("sqlite")
@pytest.mark.skipif(django.VERSION < (6, 1), reason="MAILERS came with Django 6.1")
def test_the_backend_can_be_one_of_the_mailers(make_site):
    mailer = {"BACKEND": "sidework.django.mail.EmailBackend", "OPTIONS": {"delay": "1h"}}
    make_site(MAILERS={"default": mailer}, SIDEWORK={"SMTP": "console://"}).script("""
        from django.core import mail

        mail.send_mail("Hi", "", None, ["ann@example.com"])
        mail.send_mail("Hi", "", None, ["ann@example.com"], fail_silently=True)
        assert jobs.counts()["scheduled"] == 2
    """)

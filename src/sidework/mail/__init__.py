"""The outbox. Importing this package loads neither `email` nor `smtplib`; composing and sending do."""

from sidework.mail.records import Delivery, Recipient

__all__ = ["Delivery", "Recipient"]
